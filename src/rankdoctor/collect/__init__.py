"""Answers the rules' questions: from the job's hosts, or from images and files."""
