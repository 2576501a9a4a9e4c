"""Define the first lines of valid configs, to which tests append the keys under test."""

TRAINER_PREFIX = "trainer: {data: iris}\n"
TRAINER_SPACE_PREFIX = TRAINER_PREFIX + "space:\n"
COMMAND_SPACE_PREFIX = "command: echo {args}\nmetric: m\ngoal: minimize\nspace:\n"
