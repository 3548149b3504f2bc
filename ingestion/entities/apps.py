from django.apps import AppConfig


class EntitiesConfig(AppConfig):
    name = "ingestion.entities"

    def ready(self) -> None:
        # Models cannot be imported until the apps are ready.
        from ingestion.entities.list_usage import register_record_usage

        register_record_usage()
