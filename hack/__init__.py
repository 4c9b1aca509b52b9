"""Development tools: the sandbox, generators and the benchmark. Not shipped."""
