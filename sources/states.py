from django.db.models import TextChoices


class RegistryStatus(TextChoices):
    DISCOVERED = "DISCOVERED"
    UNSUPPORTED = "UNSUPPORTED"
    ACTIVE = "ACTIVE"
    TRANSIENT_FAILURE = "TRANSIENT_FAILURE", "Transient failure"
    ACCESS_RESTRICTED = "ACCESS_RESTRICTED", "Access restricted"
    DISABLED = "DISABLED"

    def can_transit_to(self, target: RegistryStatus) -> bool:
        if target == self:
            return False
        if self in (RegistryStatus.DISABLED, RegistryStatus.UNSUPPORTED):
            # Nothing was being collected, so no outcome can follow directly.
            return target in (RegistryStatus.DISCOVERED, RegistryStatus.DISABLED)
        return True


class KeyHealth(TextChoices):
    HEALTHY = "healthy"
    FAILING = "failing"
    REJECTED = "rejected"


class WorkKind(TextChoices):
    CATALOG = "catalog", "Catalog: list the SKUs"
    COMMERCE = "commerce", "Commerce: prices and stock"
    DETAILS = "details", "Details, by SKU"


# The colour of each badge in the admin.
BADGE_VARIANTS: dict[str, str] = {
    RegistryStatus.DISCOVERED: "info",
    RegistryStatus.ACTIVE: "success",
    RegistryStatus.TRANSIENT_FAILURE: "warning",
    RegistryStatus.ACCESS_RESTRICTED: "danger",
    KeyHealth.HEALTHY: "success",
    KeyHealth.FAILING: "warning",
    KeyHealth.REJECTED: "danger",
}
