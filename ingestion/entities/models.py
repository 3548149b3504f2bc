from django.core.validators import RegexValidator
from django.db import models
from django.db.models import F, Q

from core.db.locks import acquire_lock
from core.errors import NotFound

MAX_SOURCE_LENGTH = 100
# Two keys and two source names must fit in one index entry.
MAX_KEY_BYTES = 500
DEFAULT_KEY_COLUMN = "key"
# No source has this name, since it contains a line break.
ATTRIBUTE_NAMES_LOCK = "attribute\nnames"
validate_name = RegexValidator(
    r"\A[a-z][a-z0-9_]*\Z", "Use lower-case letters, digits and underscores, starting with a letter."
)


class AttributeKind(models.TextChoices):
    TEXT = "text"
    NAME = "name"
    IDENTIFIER = "identifier"
    CATEGORY = "category"
    NUMBER = "number"
    DATE = "date"
    COUNTRY = "country"
    CURRENCY = "currency"
    LANGUAGE = "language"
    REGION = "region"
    CITY = "city"
    ENTRY = "entry"
    REFERENCE = "reference"


# Each of these kinds is short for `entry` with the list of its name. Every other list is linked by id.
LINKED_BY_CODE = (AttributeKind.COUNTRY, AttributeKind.CURRENCY, AttributeKind.LANGUAGE)
LINKED_BY_ID = (AttributeKind.REGION, AttributeKind.CITY)


class EntityType(models.Model):
    name = models.CharField(max_length=50, unique=True, validators=[validate_name], help_text="Such as product.")
    label = models.CharField(
        max_length=500, blank=True, help_text="How a record is shown, such as {brand} {title}. By default, its key."
    )
    unique_sources = models.BooleanField(
        default=False, help_text="No source lists a thing twice, so matching never joins two records of one source."
    )
    revision = models.BigIntegerField(
        default=0, editable=False, help_text="Rises with each change to the definition or to the records' attributes."
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def mapping_scope(self) -> str:
        return f"entities/{self.name}"

    def get_key_field(self) -> str:
        """Return the name of a record's key in a column mapping. It differs from every attribute's name."""
        return "record key" if self.attributes.filter(name=DEFAULT_KEY_COLUMN).exists() else DEFAULT_KEY_COLUMN

    def lock_source(self, source: str) -> None:
        """Wait for the chunks that are recomputing `source`, and block others until the transaction ends."""
        acquire_lock(source, namespace=self.pk)

    def lock_attribute_names(self) -> None:
        """Wait for a rename of attributes, and block renames until the transaction ends."""
        acquire_lock(ATTRIBUTE_NAMES_LOCK, namespace=self.pk, shared=True)

    def mark_changed(self) -> None:
        EntityType.objects.filter(pk=self.pk).update(revision=F("revision") + 1)


def get_entity_type(name: str) -> EntityType:
    entity_type = EntityType.objects.filter(name=name).first()
    if entity_type is None:
        known = ", ".join(EntityType.objects.values_list("name", flat=True))
        fix = f"The types are {known}." if known else "Define one with `refdesk entity_type FILE.toml`."
        raise NotFound(f"There is no entity type named {name!r}. {fix}")
    return entity_type


class Attribute(models.Model):
    entity_type = models.ForeignKey(EntityType, models.CASCADE, related_name="attributes")
    name = models.CharField(max_length=50, validators=[validate_name])
    kind = models.CharField(max_length=20, choices=AttributeKind, default=AttributeKind.TEXT)
    required = models.BooleanField(default=False)
    match = models.BooleanField(default=True, help_text="Counts as evidence in matching.")
    # A name, so that two types can refer to each other whichever is defined first.
    to = models.CharField(
        max_length=50, blank=True, validators=[validate_name], help_text="For a reference: the other type."
    )
    list_name = models.CharField("list", max_length=100, blank=True, help_text="For an entry: its handbook list.")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["entity_type", "name"], name="one_attribute_per_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def linked_list(self) -> str:
        """The name of the handbook list that its values must be in, if any."""
        return str(self.kind) if self.kind in (*LINKED_BY_CODE, *LINKED_BY_ID) else self.list_name


class RecordSource(models.Model):
    """One source's records of one type, counted so that no page has to."""

    entity_type = models.ForeignKey(EntityType, models.PROTECT, related_name="sources")
    name = models.TextField(db_collation="C")
    record_count = models.BigIntegerField("records", default=0)
    loaded_at = models.DateTimeField("last loaded", null=True, blank=True)

    class Meta:
        ordering = ["entity_type", "name"]
        constraints = [models.UniqueConstraint(fields=["entity_type", "name"], name="one_source_per_name")]

    def __str__(self) -> str:
        return f"{self.entity_type} from {self.name}"


class RowCacheRun(models.Model):
    """Hashes of the rows that a source's last load accepted. Loading such a row again changes nothing."""

    source = models.ForeignKey(RecordSource, models.CASCADE, related_name="row_cache_runs")
    fingerprint = models.TextField(
        help_text="Of the definition, linked lists and options that the rows were read with."
    )
    notation = models.JSONField(help_text="The decimal mark and date order that were detected, if any was needed.")
    file_digest = models.TextField(blank=True, help_text="Of the file and its options, if every row was accepted.")
    row_count = models.IntegerField()
    entries = models.BinaryField()

    def __str__(self) -> str:
        return f"Row cache run {self.pk}"


def build_any_source_filter() -> Q:
    """True of every record and assertion, and lets the index on type, source and key find a key alone."""
    return Q(
        entity_type__in=list(EntityType.objects.values_list("pk", flat=True)),
        source__in=list(RecordSource.objects.values_list("name", flat=True)),
    )


class Record(models.Model):
    # A constraint would be checked row by row. Every writer makes a `RecordSource` first, which protects the type.
    entity_type = models.ForeignKey(
        EntityType, models.DO_NOTHING, related_name="records", db_constraint=False, db_index=False
    )
    source = models.TextField(db_collation="C")
    key = models.TextField(db_collation="C")
    label = models.TextField()
    attributes = models.JSONField(help_text="Each value is text in its canonical spelling, or null.")
    digest = models.BigIntegerField(default=0, help_text="Of the attributes, so that a reload skips what is unchanged.")
    quality = models.FloatField(null=True, blank=True, help_text="From 0 to 1. Empty until scored, and after a change.")
    quality_reasons = models.JSONField(null=True, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["entity_type", "source", "key"], name="one_record_per_key")]
        # For finding the few faulty ones. A load leaves records unscored, and so never writes to it.
        indexes = [
            models.Index(fields=["quality"], condition=Q(quality__lt=1), name="faulty_records"),
            # Equal keys share an index entry, so this costs a load little.
            models.Index(fields=["entity_type"], condition=Q(quality=None), name="unscored_records"),
        ]

    def __str__(self) -> str:
        return self.label


class Assertion(models.Model):
    """A source's claim that one of its records is related to another, whether or not either exists yet."""

    entity_type = models.ForeignKey(EntityType, models.PROTECT, related_name="assertions", db_index=False)
    source = models.TextField(db_collation="C")
    from_key = models.TextField("from", db_collation="C")
    kind = models.TextField()
    to_type = models.TextField()
    to_key = models.TextField("to", db_collation="C")
    to_source = models.TextField(db_collation="C", blank=True, help_text="Empty: this source, or else the only one.")
    is_derived = models.BooleanField("derived", default=False, help_text="From a reference attribute, not from a file.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["entity_type", "source", "from_key", "kind", "to_type", "to_key", "to_source"],
                name="one_assertion_per_claim",
            )
        ]

    def __str__(self) -> str:
        return f"{self.from_key} {self.kind} {self.to_key}"


class Relationship(models.Model):
    assertion = models.OneToOneField(Assertion, models.CASCADE, related_name="relationship")
    from_record = models.ForeignKey(Record, models.CASCADE, related_name="relationships")
    to_record = models.ForeignKey(Record, models.CASCADE, related_name="incoming_relationships")

    def __str__(self) -> str:
        return str(self.assertion)


class UnresolvedAssertion(models.Model):
    """An assertion that has no relationship, so that a page finds those few without reading all. Triggers write it."""

    assertion = models.OneToOneField(
        Assertion, models.DO_NOTHING, primary_key=True, related_name="unresolved", db_constraint=False
    )

    def __str__(self) -> str:
        return str(self.assertion)
