"""A real Kubernetes control plane on loopback, for the demo, the tests and the benchmark."""

from hack.sandbox.cluster import Cluster
from hack.sandbox.controller import ControllerProcess
from hack.sandbox.kube import Kube, KubeError, Object
from hack.sandbox.process import Process, SandboxError, free_port, wait_for
from hack.sandbox.sandbox import Sandbox

__all__ = [
    "Cluster",
    "ControllerProcess",
    "Kube",
    "KubeError",
    "Object",
    "Process",
    "Sandbox",
    "SandboxError",
    "free_port",
    "wait_for",
]
