"""A fleet's stored state as a file that `stillskip apply` takes."""

import json

import tomli_w

from stillskip.config import Table
from stillskip.errors import ConfigError
from stillskip.fleet.store.config_store import ConfigStore
from stillskip.fleet.store.documents import EVERY_CAMERA
from stillskip.fleet.store.encryption import masked
from stillskip.fleet.store.layers import NOTHING_LOCAL, Layers


def _with_schema_as_text(watch: Table) -> Table:
    """A schema may hold a null, which TOML has not."""
    schema = watch.get("schema")
    return watch | {"schema": json.dumps(schema, ensure_ascii=False)} if isinstance(schema, dict) else watch


def as_toml(fleet: ConfigStore, with_secrets: bool) -> str:
    """Each camera's table has all that is stored for it: defaults and API changes too."""
    if with_secrets and fleet.key_problem:
        raise ConfigError(fleet.key_problem)
    defaults, tables = fleet.documents.get(EVERY_CAMERA, {}), {}
    for name in sorted(fleet.names):
        table = Layers(name, fleet.documents[name], defaults, NOTHING_LOCAL).table()
        table = {key: value for key, value in table.items() if value not in (None, [])}
        if "watch" in table:
            table["watch"] = list(map(_with_schema_as_text, table["watch"]))
        tables[name] = table if with_secrets else masked(table)
    return tomli_w.dumps({"cameras": tables})
