"""Authentication and authorisation: accounts, sessions, the rate limit on sign-ins, and the access rules."""
