"""Many cameras at once: who may see which, lists to import, and watches for a tag."""

from stillskip.fleet.sites.selection import CameraScope
