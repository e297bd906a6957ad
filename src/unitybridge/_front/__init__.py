"""Front ends. Each reshapes the pool's rows for one convention, and none imports another."""
