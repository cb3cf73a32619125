"""Array operations shared by networks, defenses and attacks. Each is written once."""
