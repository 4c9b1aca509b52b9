"""Stand-ins for the kubelet and source-controller, run in a process of their own."""
