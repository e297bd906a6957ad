"""The learner of the training benchmark."""
