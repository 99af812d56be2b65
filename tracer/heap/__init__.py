"""The values of a capture, the outside objects behind them, and the journal of writes."""
