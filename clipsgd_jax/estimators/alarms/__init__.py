"""Scores, and the incidents that they make."""
