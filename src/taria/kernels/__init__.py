"""The tuned kernels. They are private: optimizers choose them, and `export` lowers them."""
