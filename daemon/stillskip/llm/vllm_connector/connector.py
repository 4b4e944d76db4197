"""The class that vLLM loads. It runs in vLLM's processes, and nothing else of ours imports it.

The scheduler's side reads and checks a record, and only then lets its request run. The rows travel on with the
scheduler's output. Were vLLM's workers to read Redis themselves, a record that was trimmed in between would end the
engine.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from vllm.distributed.ec_transfer.ec_connector.base import ECConnectorBase, ECConnectorMetadata, ECConnectorRole
from vllm.logger import init_logger
from vllm.platforms import current_platform

from stillskip.config import load
from stillskip.errors import ConfigError, RecordError
from stillskip.llm.vllm_connector.encoder_outputs import EncoderOutputs
from stillskip.llm.vllm_connector.references import ANNOUNCEMENT, VERSION, Reference
from stillskip.models import Checkpoint
from stillskip.models.prompt import Prompter
from stillskip.records import RedisStore
from stillskip.redact import scrub

_READERS = 4
_OWN_DATA = {"pixel_values", "pixel_values_videos", "image_embeds", "video_embeds"}
logger = init_logger(f"vllm.{__name__}")


@dataclass
class Loads(ECConnectorMetadata):
    """The cache entries that the workers need for one step, by their identifiers."""

    entries: dict[str, torch.Tensor] = field(default_factory=dict)


@dataclass
class _Read:
    """One record on its way from Redis, which is kept until no request needs it."""

    entry: Future[torch.Tensor]
    requests: set[str] = field(default_factory=set)


class StillskipConnector(ECConnectorBase):
    """An encoder-cache consumer whose producer is stillskip. It finds Redis as we all do, by `STILLSKIP_REDIS`."""

    def __init__(self, vllm_config: Any, role: ECConnectorRole) -> None:
        super().__init__(vllm_config, role)
        if role is not ECConnectorRole.SCHEDULER:
            return
        model = vllm_config.model_config
        method, ratio = model.multimodal_config.get_video_pruning_spec() or ("evs", 0)
        if method != "evs":
            raise ConfigError(f"stillskip's records are pruned by evs, not {method}")
        self._outputs = EncoderOutputs(Prompter(Checkpoint(model.model, model.revision)), ratio)
        self._redis, self._dtype = RedisStore(load().settings.redis_url()), model.dtype
        self._readers = ThreadPoolExecutor(_READERS, "stillskip")
        self._reads: dict[str, _Read] = {}
        self._failed: set[str] = set()
        self._loads = Loads()

    def _read(self, reference: Reference) -> torch.Tensor:
        return self._outputs.of(reference.fetch(self._redis), self._dtype)

    def _is_ready(self, request: Any, index: int) -> bool:
        """Raises whatever keeps that item from ever being ready."""
        feature = request.mm_features[index]
        if (reference := Reference.parse(feature.identifier)) is None:
            if feature.data is not None and _OWN_DATA.isdisjoint(feature.data):
                raise RecordError("it has no data, and its uuid names no record")
            return True
        if (read := self._reads.get(feature.identifier)) is None:
            read = self._reads[feature.identifier] = _Read(self._readers.submit(self._read, reference))
        read.requests.add(request.request_id)
        if not read.entry.done():
            return False
        if (rows := len(read.entry.result())) != (expected := request.get_num_encoder_embeds(index)):
            raise RecordError(f"the record has {rows} rows, but the request's grid calls for {expected}")
        return True

    def ensure_cache_available(self, request: Any, num_computed_tokens: int) -> bool:
        try:
            return all([self._is_ready(request, index) for index in range(len(request.mm_features))])  # noqa: C419
        except Exception as error:  # whatever it is, it must not reach the engine's loop
            logger.warning("Failing request %s: %s", request.request_id, scrub(str(error)))
            self._failed.add(request.request_id)
            return False

    def take_unavailable_requests(self) -> set[str]:
        failed, self._failed = self._failed, set()
        return failed

    def has_cache_item(self, identifier: str) -> bool:
        return identifier in self._reads

    def update_state_after_alloc(self, request: Any, index: int) -> None:
        identifier = request.mm_features[index].identifier
        if read := self._reads.get(identifier):
            self._loads.entries[identifier] = read.entry.result()

    def build_connector_meta(self, scheduler_output: Any) -> Loads:
        loads, self._loads = self._loads, Loads()
        return loads

    def request_finished(self, request: Any) -> tuple[bool, dict[str, Any]]:
        for identifier in {feature.identifier for feature in request.mm_features} & self._reads.keys():
            self._reads[identifier].requests.discard(request.request_id)
            if not self._reads[identifier].requests:
                self._reads.pop(identifier).entry.cancel()
        return False, {ANNOUNCEMENT: {"version": VERSION, "ratio": self._outputs.ratio}}

    def start_load_caches(self, encoder_cache: dict[str, torch.Tensor], **options: Any) -> None:
        for identifier, entry in self._get_connector_metadata().entries.items():
            encoder_cache[identifier] = entry.to(current_platform.device_type)

    def save_caches(self, encoder_cache: dict[str, torch.Tensor], mm_hash: str, **options: Any) -> None:
        """Only stillskip's daemons write records."""
