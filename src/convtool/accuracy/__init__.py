"""Sample inputs, the CPU reference and the error measure."""
