"""The game and the learner of the training benchmark."""
