"""The reports' figures, as the plain data that plotly.js draws in the browser.

- `figures`: colours, layouts and the traces that several plots share.
- `run_plots`: learning curves, test scores and logged metrics.
- `search_plots`: a search's history, its trials' curves and the importance of its settings.
- `front_plots`: the trade-offs between several objectives.
- `evidence_plots`: scores in changed environments (scenarios), and the effects in an ablation.
- `comparison_plots`: the aggregates, profiles and curves of `steeple compare`.
"""
