"""--confirm: settles each `possible` by running the application in two legal orders."""
