"""The cells of any table as text, from CSV, workbooks, Parquet, JSON records or ARFF."""
