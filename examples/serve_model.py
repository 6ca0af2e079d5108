#!/usr/bin/env python3
"""Serves a model over HTTP on this machine, from each of its GPUs. Needs shapevm[serve].

examples/serve_model.py examples/add.svm --device cpu &
curl 127.0.0.1:8000 -d '{"a": [[1, 2]], "b": [[3, 4]]}'
"""

import argparse

from ray import serve

import shapevm.serve

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--replicas", type=int, help="default: one for each GPU")
parser.add_argument("--max-batch-size", type=int, default=1, help="only for independent rows")
parser.add_argument("--port", type=int, default=8000)
options = parser.parse_args()

application = shapevm.serve.deployment(
    options.model, options.device, replicas=options.replicas, max_batch_size=options.max_batch_size
)
serve.start(http_options={"port": options.port})
serve.run(application, blocking=True)
