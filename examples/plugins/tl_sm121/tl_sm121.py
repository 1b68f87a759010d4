"""Adds the target "cuda:sm_121", and with it "sim:sm_121": Ampere's instructions, on a GB10's smaller SMs."""

from dataclasses import replace

from tl_core import hookimpl
from tl_core.targets import Architecture


def facts(ampere):
    return replace(ampere, shared_bytes=99 * 1024, sm_threads=1536, sms=48)


@hookimpl
def tl_architectures():
    return [Architecture("sm_121", base="sm_80", facts=facts)]
