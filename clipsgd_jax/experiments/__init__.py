"""The figures, the tables behind them and the data sets they use."""
