"""From a trained policy to one in service: gates, versions, the guard, rollouts and monitoring."""
