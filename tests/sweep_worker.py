"""A sweep in a process of its own, for the tests that kill, shard or distribute one."""

import argparse
import resource
import signal
import time

import jax
import numpy as np

import rnn_dmft as rd
from rnn_dmft import machine

GRID = {"gain": np.linspace(1.1, 2.1, 7), "target": [0.5, 1.0, 2.0]}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("store")
    for flag in "--devices", "--chunk", "--port", "--rank", "--file-limit":
        parser.add_argument(flag, type=int)
    parser.add_argument("--log", action="store_true")
    parser.add_argument("--batches", action="store_true", help="as on an accelerator")
    flags = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", flags.devices or 1)
    if flags.port:
        address = f"127.0.0.1:{flags.port}"
        jax.distributed.initialize(address, 2, flags.rank, coordinator_bind_address=address)
    if flags.batches:
        machine.on_accelerator = lambda: True
    if flags.file_limit:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (flags.file_limit, flags.file_limit))

    def report(gain, target):
        print(f"computed {float(gain)} {float(target)}\n", end="", flush=True)
        time.sleep(0.15)

    def time_to_freeze(model):
        if flags.log:
            jax.debug.callback(report, model.gain, model.target)
            return rd.critical_feedback(model) / model.target
        return rd.critical_time(model)

    model = rd.Model(1.3, 0.1, initial_variance=1.0)
    data = rd.sweep(time_to_freeze, model, GRID, flags.store, chunk_size=flags.chunk)
    print("sum", float(data["time_to_freeze"].sum()))
