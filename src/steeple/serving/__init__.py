"""The policy server: the Open Inference Protocol over HTTP, feedback, control and metrics."""
