from core.jobs.registry import Kind, register, register_steps

register_steps(
    "snapshots",
    send="snapshots.jobs.send_snapshots",
    verify="snapshots.jobs.verify_snapshots",
)

SEND = register(Kind(name="snapshot_send", label="Send snapshots", step="snapshots:send", atomic=False))
VERIFY = register(Kind(name="snapshot_verify", label="Verify snapshots", step="snapshots:verify", atomic=False))
