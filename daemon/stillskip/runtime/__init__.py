"""What any long-running process needs: one service runner, retries, health checks, child processes and logs."""
