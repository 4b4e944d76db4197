"""The store of settings: cameras, watches, masks and users, replicated through Redis and to disk."""

from stillskip.fleet.store.apply import FileSettings
from stillskip.fleet.store.config_store import ConfigStore
from stillskip.fleet.store.disk import DiskDocuments
from stillskip.fleet.store.documents import Draft, body_of, starting_with
from stillskip.fleet.store.editor import Editor
from stillskip.fleet.store.masks import WITHHELD, Masks, fleet_for_masks
