from pathlib import Path
from typing import Annotated

from typer import Argument

from core.accounts.roles import SYSTEM_USERNAME, get_user_by_username
from core.commands import JsonOption, RefdeskCommand, UserOption
from ingestion.entities.models import Attribute
from ingestion.entities.services.definitions import define_type, read_definition


class Command(RefdeskCommand):
    help = "Create or redefine an entity type from a TOML file."

    def handle(
        self,
        file: Annotated[Path, Argument(metavar="FILE.toml", help="The type's name, label and attributes.")],
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        definition, attributes, previous_names = read_definition(file)
        old_names = list(Attribute.objects.filter(entity_type__name=definition.name).values_list("name", flat=True))
        entity_type = define_type(
            definition=definition,
            attributes=attributes,
            previous_names=previous_names,
            acting_user=get_user_by_username(user),
        )
        names = [attribute.name for attribute in attributes]
        lines = [f"Defined {entity_type}, with the attributes {', '.join(names)}."]
        lines += [
            f"Removed {name}. Records keep its values. If it was renamed, "
            f'add renamed_from = "{name}" to the new attribute and run this again.'
            for name in old_names
            if name not in (*names, *previous_names.values()) and entity_type.sources.exists()
        ]
        self.write_result({"name": entity_type.name, "attributes": names}, "\n".join(lines), as_json=as_json)
