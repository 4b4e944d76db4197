"""python answer.py REDIS_URL VLLM_URL QUESTION [IDLE_SECONDS]: a vLLM server answers about each clip with change.

It needs the extra stillskip[worker], since vLLM takes torch's tensors. Start the server with
vllm serve MODEL --enable-prompt-embeds --enable-mm-embeds
"""

import functools
import sys

import httpx2
from stillskip import Reader
from stillskip.llm.adapters import vllm_messages
from stillskip.models.prompt import Prompter

redis_url, vllm_url, question, *rest = sys.argv[1:]
idle_s = float(rest[0]) if rest else None
prompter_of = functools.cache(Prompter)  # it reads the model's tokenizer, and no weights

with Reader(redis_url) as reader, httpx2.Client(base_url=vllm_url, timeout=120) as server:
    served = server.get("/v1/models").raise_for_status().json()["data"][0]["id"]
    group = reader.group("answers")
    for record in group.records(idle_s):
        if any(record.meta["changed"]):
            prompter = prompter_of(record.model)
            messages = vllm_messages(prompter.build([record], question), prompter.family)
            reply = server.post("/v1/chat/completions", json={"model": served, "messages": messages, "max_tokens": 64})
            print(record.camera, record.pts[0], reply.raise_for_status().json()["choices"][0]["message"]["content"])
        group.ack(record)  # only now, so that another member gets it if this one dies
