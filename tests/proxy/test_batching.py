"""Concurrent queries share one call of the encoder. gevent patches a child process only."""

import subprocess
import sys

SCRIPT = """
from gevent import monkey; monkey.patch_all()
import os
import gevent
from esrerank.model.encoder import Model
from esrerank.proxy.batching import BatchingEncoder
from esrerank.threads import run_in_thread

batch_sizes = []

class RecordingModel(Model):
    def encode(self, texts, **options):
        batch_sizes.append(len(texts))
        if "invalid" in texts:
            raise ValueError
        return super().encode(texts, **options)

def encode_concurrently(requests):
    def encode_query(texts):
        try:
            return encoder.encode(texts, query=True).tolist()
        except ValueError:
            return "error"
    return [job.get() for job in [gevent.spawn(encode_query, texts) for texts in requests]]

model, encoder = Model(), BatchingEncoder(RecordingModel())
requests = [["lost card"], ["where is my order", "refund"], [""], ["stolen card"]]
assert encode_concurrently([["card"], ["invalid"]]) == ["error", "error"]
assert encode_concurrently(requests) == [model.encode(texts).tolist() for texts in requests]
assert run_in_thread(lambda: encoder.encode(["card"], query=True)).any()
for _ in range(gevent.get_hub().threadpool.maxsize):
    gevent.get_hub().threadpool.spawn(monkey.get_original("time", "sleep"), 60)
with gevent.Timeout(30):
    assert len(encode_concurrently([["card " * length] for length in range(1, 21)])) == 20
print(batch_sizes, flush=True)
os._exit(0)
"""


def test_concurrent_queries_are_one_batch_and_each_gets_its_own_rows():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert output == "[2, 5, 1, 15, 5]\n"  # the last two while the thread pool is full
