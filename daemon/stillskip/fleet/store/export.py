"""A fleet's stored state as a file that `stillskip apply` takes."""

import tomli_w

from stillskip.errors import ConfigError
from stillskip.fleet.store.config_store import ConfigStore
from stillskip.fleet.store.documents import EVERY_CAMERA
from stillskip.fleet.store.encryption import masked
from stillskip.fleet.store.layers import NOTHING_LOCAL, Layers


def as_toml(fleet: ConfigStore, with_secrets: bool) -> str:
    """Each camera's table has all that is stored for it: defaults and API changes too."""
    if with_secrets and fleet.key_problem:
        raise ConfigError(fleet.key_problem)
    defaults, tables = fleet.documents.get(EVERY_CAMERA, {}), {}
    for name in sorted(fleet.names):
        table = Layers(name, fleet.documents[name], defaults, NOTHING_LOCAL).table()
        table = {key: value for key, value in table.items() if value not in (None, [])}
        tables[name] = table if with_secrets else masked(table)
    return tomli_w.dumps({"cameras": tables})
