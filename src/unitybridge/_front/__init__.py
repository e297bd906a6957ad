"""Front ends. Each reshapes the pool's rows, and none imports another."""
