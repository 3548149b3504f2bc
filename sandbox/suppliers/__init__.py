"""Simulated suppliers: real HTTP servers on loopback that enforce their logins and limits."""

from sandbox.suppliers.acme import Acme
from sandbox.suppliers.etm import Etm
from sandbox.suppliers.iek import Iek
from sandbox.suppliers.russvet import Russvet
from sandbox.suppliers.server import Simulator
from sandbox.suppliers.systeme import Systeme

SIMULATORS: dict[str, type[Simulator]] = {kind.name: kind for kind in (Acme, Etm, Iek, Russvet, Systeme)}
