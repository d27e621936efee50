"""Group effects, integrated out by Laplace's approximation or adaptive quadrature."""
