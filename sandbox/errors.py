from django.core.management import CommandError


class SandboxError(CommandError):
    """A sandbox requirement is not met. The message names the cause and the fix."""


class DownloadFailed(SandboxError):
    pass
