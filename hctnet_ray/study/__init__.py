"""Plans a study, has it trained, and keeps its folder."""
