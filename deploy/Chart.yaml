# The chart is this whole folder: Helm reads no file above a chart, and it needs rules/ and
# dashboards/.
apiVersion: v2
name: prevalence-monitor
description: Estimates the true class mix behind a live classifier's scores, and alerts when it moves.
version: 0.3.0
appVersion: 0.3.0
