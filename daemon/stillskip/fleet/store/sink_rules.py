"""What a sink's address may not name if it comes through the API: the files and services of a worker's machine."""

import logging

from stillskip.errors import SettingError

# As Apprise calls them once it has parsed an address.
_FILES = {"template": "template", "keyfile": "keyfile", "subfile": "subfile"}
_FILES |= {"pgp_key": "pgppub", "pgp_privkey": "pgpprv"}
_LOCAL = frozenset({"blink1", "cups", "cupss", "dbus", "gio", "glib", "gnome", "kde", "macosx", "qt"})
_LOCAL |= {"syslog", "windows"}


def check_sink(address: str) -> None:
    if address == "mqtt" or address.startswith(("http://", "https://")):
        return
    logging.getLogger("apprise").propagate = False  # its messages quote addresses, which hold keys
    from apprise.plugins import url_to_dict

    only_a_file = "only a configuration file can"
    if (scheme := address.partition("://")[0].lower()) in _LOCAL:
        raise SettingError("notify", f"must not name {scheme}://, a service of the worker's own machine; {only_a_file}")
    parsed = url_to_dict(address) or {}  # the console then refuses what Apprise cannot parse
    if named := [name for key, name in _FILES.items() if parsed.get(key)]:
        raise SettingError("notify", f"must not name a {named[0]}, which is a file; {only_a_file}")
