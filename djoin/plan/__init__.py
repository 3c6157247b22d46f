"""From a join's arguments and facts about its inputs to a strategy. Builds no graph."""
