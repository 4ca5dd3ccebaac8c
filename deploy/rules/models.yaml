# What the models say. Series that differ only in `instance` and `pod` are shares of one model,
# seen by replicas or sidecars, and are merged first. It is all one group, so that an alert and its
# text see the figures of the same moment.
groups:
  - name: prevalence-models
    rules:
      # A quiet replica's window may reach further back, so a long window counts by the hour.
      - record: instance:prevalence_window_rows:ok
        expr: |
          (
            prevalence_window_rows
              / clamp_min((time() - prevalence_window_start_timestamp_seconds) / 3600, 1)
            or prevalence_window_rows
          ) and ignoring (prevalence_state) prevalence_state{prevalence_state="ok"} == 1

      # A replica's part in the merged figures. A replica without an estimate has none.
      - record: instance:prevalence_window_rows:share
        expr: |
          instance:prevalence_window_rows:ok / ignoring (instance, pod) group_left ()
            sum without (instance, pod) (instance:prevalence_window_rows:ok)
      - record: instance:prevalence_audit_labels:share
        expr: |
          (prevalence_audit_labels and prevalence_accuracy_ratio)
            / ignoring (instance, pod) group_left ()
            sum without (instance, pod) (prevalence_audit_labels and prevalence_accuracy_ratio)

      # Whose verdicts count: the replicas with an estimate, or else the last to have had one.
      # A replica that has lost a model's partitions keeps its old verdict for ever.
      # Looking back ten minutes carries a verdict through a restart, which would resolve it.
      - record: instance:prevalence_verdict:current
        expr: |
          group without () (
            instance:prevalence_window_rows:ok or ignoring (instance, pod)
            topk without (instance, pod) (1,
              last_over_time(prevalence_last_estimate_timestamp_seconds[10m])
              or 0 * last_over_time(prevalence_window_rows[10m])))
      - record: model:prevalence_shift_alert:max
        expr: |
          max without (instance, pod) (last_over_time(prevalence_shift_alert[10m])
            and ignoring (class) instance:prevalence_verdict:current)
      - record: model:prevalence_baseline_ratio:max
        expr: |
          max without (instance, pod) (last_over_time(prevalence_baseline_ratio[10m])
            and ignoring (class) instance:prevalence_verdict:current)
      - record: model:prevalence_shift_since_timestamp_seconds:min
        expr: |
          min without (instance, pod) (last_over_time(prevalence_shift_since_timestamp_seconds[10m])
            and instance:prevalence_verdict:current)
      - record: model:prevalence_misfit_alert:max
        expr: |
          max without (instance, pod) (last_over_time(prevalence_misfit_alert[10m])
            and instance:prevalence_verdict:current)
      - record: model:prevalence_misfit_since_timestamp_seconds:max
        expr: |
          max without (instance, pod) (last_over_time(prevalence_misfit_since_timestamp_seconds[10m])
            and instance:prevalence_verdict:current)
          and model:prevalence_misfit_alert:max == 1

      # Absent until the usual is learnt.
      - record: model:prevalence_unusual_alert:max
        expr: |
          max without (instance, pod) (last_over_time(prevalence_unusual_alert[10m])
            and ignoring (class) instance:prevalence_verdict:current)
      - record: instance:prevalence_unusual_since_timestamp_seconds:current
        expr: |
          last_over_time(prevalence_unusual_since_timestamp_seconds[10m])
            and ignoring (class) last_over_time(prevalence_unusual_alert[10m]) == 1
            and instance:prevalence_verdict:current
      # A change of this value pages. So it stays put when the last replica to fire stops first.
      - record: model:prevalence_unusual_since_timestamp_seconds:max
        expr: |
          model:prevalence_unusual_since_timestamp_seconds:max
            >= max without (instance, pod) (instance:prevalence_unusual_since_timestamp_seconds:current)
          or max without (instance, pod) (instance:prevalence_unusual_since_timestamp_seconds:current)
      - record: model:prevalence_unusual_from_timestamp_seconds:min
        expr: |
          min without (instance, pod) (last_over_time(prevalence_unusual_from_timestamp_seconds[10m])
            and instance:prevalence_unusual_since_timestamp_seconds:current)

      - record: model:prevalence_window_rows:sum
        expr: sum without (instance, pod) (prevalence_window_rows)
      - record: model:prevalence_state:max
        expr: max without (instance, pod) (prevalence_state)
      - record: model:prevalence_training_prior_ratio:max
        expr: max without (instance, pod) (prevalence_training_prior_ratio)

      # Replicas share one reference, and so its error. The mean of their bounds is therefore the
      # interval to use; it is somewhat wide where the windows' own noise dominates.
      - record: model:prevalence_estimate_ratio:mean
        expr: |
          sum without (instance, pod) (prevalence_estimate_ratio
            * ignoring (class) group_left () instance:prevalence_window_rows:share)
      - record: model:prevalence_lower_ratio:mean
        expr: |
          sum without (instance, pod) (prevalence_lower_ratio
            * ignoring (class) group_left () instance:prevalence_window_rows:share)
      - record: model:prevalence_upper_ratio:mean
        expr: |
          sum without (instance, pod) (prevalence_upper_ratio
            * ignoring (class) group_left () instance:prevalence_window_rows:share)
      - record: model:prevalence_predicted_ratio:mean
        expr: |
          sum without (instance, pod) (prevalence_predicted_ratio
            * ignoring (class) group_left () instance:prevalence_window_rows:share)
      - record: model:prevalence_expected_accuracy_ratio:mean
        expr: |
          sum without (instance, pod) (prevalence_expected_accuracy_ratio
            * instance:prevalence_window_rows:share)

      - record: model:prevalence_audited_ratio:mean
        expr: |
          sum without (instance, pod) (prevalence_audited_ratio
            * ignoring (class) group_left () instance:prevalence_audit_labels:share)
      - record: model:prevalence_audited_lower_ratio:mean
        expr: |
          sum without (instance, pod) (prevalence_audited_lower_ratio
            * ignoring (class) group_left () instance:prevalence_audit_labels:share)
      - record: model:prevalence_audited_upper_ratio:mean
        expr: |
          sum without (instance, pod) (prevalence_audited_upper_ratio
            * ignoring (class) group_left () instance:prevalence_audit_labels:share)
      - record: model:prevalence_audit_estimate_ratio:mean
        expr: |
          sum without (instance, pod) (prevalence_audit_estimate_ratio
            * ignoring (class) group_left () instance:prevalence_audit_labels:share)
      - record: model:prevalence_accuracy_ratio:mean
        expr: |
          sum without (instance, pod) (prevalence_accuracy_ratio
            * instance:prevalence_audit_labels:share)

      # An alert keeps the figures that raised it while there is no estimate.
      - record: instance:prevalence_verdict:weight
        expr: instance:prevalence_window_rows:ok or instance:prevalence_verdict:current

      # Only the replicas whose alert fires have a recent share, so the weights are theirs alone.
      - record: instance:prevalence_recent_ratio:share
        expr: |
          prevalence_recent_ratio ^ 0 * ignoring (class) group_left () instance:prevalence_verdict:weight
          / ignoring (instance, pod) group_left () sum without (instance, pod) (
            prevalence_recent_ratio ^ 0 * ignoring (class) group_left () instance:prevalence_verdict:weight)
      - record: model:prevalence_recent_ratio:mean
        expr: sum without (instance, pod) (prevalence_recent_ratio * instance:prevalence_recent_ratio:share)
      - record: model:prevalence_recent_lower_ratio:mean
        expr: sum without (instance, pod) (prevalence_recent_lower_ratio * instance:prevalence_recent_ratio:share)
      - record: model:prevalence_recent_upper_ratio:mean
        expr: sum without (instance, pod) (prevalence_recent_upper_ratio * instance:prevalence_recent_ratio:share)

      - record: model:prevalence_recent_start_timestamp_seconds:min
        expr: |
          min without (instance, pod) (prevalence_recent_start_timestamp_seconds
            and ignoring (class) instance:prevalence_verdict:current)
      - record: model:prevalence_recent_end_timestamp_seconds:max
        expr: |
          max without (instance, pod) (prevalence_recent_end_timestamp_seconds
            and ignoring (class) instance:prevalence_verdict:current)

      # A multi-label model's classes each have their own grounds. Those that moved speak for it.
      - record: model:prevalence_moved_class:group
        expr: |
          group without (instance, pod) (prevalence_class_window_rows)
            and (model:prevalence_unusual_alert:max == 1 or model:prevalence_shift_alert:max == 1
              unless ignoring (class) model:prevalence_unusual_alert:max == 1)
      - record: model:prevalence_moved_misfit:group
        expr: |
          group without (instance, pod, class) (
            prevalence_class_misfit_alert == 1 and ignoring (instance, pod) model:prevalence_moved_class:group
            or model:prevalence_misfit_alert:max == 1 unless ignoring (class) model:prevalence_moved_class:group)

      # More than the mix has changed: just now, or with few labels or none to back the estimate.
      - record: model:prevalence_audit_labels:sum
        expr: sum without (instance, pod) (prevalence_audit_labels)
      - record: model:prevalence_in_doubt:group
        expr: |
          group without (instance, pod, class, prevalence_basis) (model:prevalence_moved_misfit:group
            or prevalence_labels_differ == 1
              unless ignoring (prevalence_basis) prevalence_basis{prevalence_basis="labels"} == 1
            or (
              prevalence_class_basis{prevalence_basis!="label_shift"} == 1
                and ignoring (instance, pod, prevalence_basis) model:prevalence_moved_class:group
              or prevalence_basis{prevalence_basis!="label_shift"} == 1
                unless ignoring (instance, pod, class, prevalence_basis) model:prevalence_moved_class:group
            ) unless ignoring (instance, pod, class, prevalence_basis) model:prevalence_audit_labels:sum >= 50)

      # Likewise, only some may have learnt the usual.
      - record: instance:prevalence_usual_ratio:share
        expr: |
          prevalence_usual_ratio ^ 0 * ignoring (class) group_left () instance:prevalence_verdict:weight
          / ignoring (instance, pod) group_left () sum without (instance, pod) (
            prevalence_usual_ratio ^ 0 * ignoring (class) group_left () instance:prevalence_verdict:weight)
      - record: model:prevalence_usual_ratio:mean
        expr: sum without (instance, pod) (prevalence_usual_ratio * instance:prevalence_usual_ratio:share)
      - record: model:prevalence_usual_lower_ratio:mean
        expr: sum without (instance, pod) (prevalence_usual_lower_ratio * instance:prevalence_usual_ratio:share)
      - record: model:prevalence_usual_upper_ratio:mean
        expr: sum without (instance, pod) (prevalence_usual_upper_ratio * instance:prevalence_usual_ratio:share)

      - record: model:prevalence_departure_ratio:mean
        expr: |
          (model:prevalence_recent_ratio:mean or model:prevalence_estimate_ratio:mean)
            - model:prevalence_baseline_ratio:max

      # Ranks the classes by their term of a chi-square, tilted so that a rise wins a tie. When one
      # of a hundred classes moves, the rest only make room; of two, people watch the rarer.
      - record: model:prevalence_departure:rank
        expr: |
          model:prevalence_departure_ratio:mean ^ 2 * (1 + model:prevalence_departure_ratio:mean)
            / clamp_min(model:prevalence_baseline_ratio:max, 1e-6)
          or 0 * model:prevalence_shift_alert:max
          or 0 * model:prevalence_training_prior_ratio:max

      # The same against the usual, for the classes that are unusual.
      - record: model:prevalence_unusual_departure_ratio:mean
        expr: |
          (model:prevalence_recent_ratio:mean or model:prevalence_estimate_ratio:mean)
            - model:prevalence_usual_ratio:mean
      - record: model:prevalence_unusual_departure:rank
        expr: |
          (
            model:prevalence_unusual_departure_ratio:mean ^ 2
              * (1 + model:prevalence_unusual_departure_ratio:mean)
              / clamp_min(model:prevalence_usual_ratio:mean, 1e-6)
            or 0 * model:prevalence_unusual_alert:max
          )
          and model:prevalence_unusual_alert:max == 1
      # For the dashboards. No rank reaches 1e7, so the unusual classes come first.
      - record: model:prevalence_class:rank
        expr: 1e7 + model:prevalence_unusual_departure:rank or model:prevalence_departure:rank

      # One alert for a model or segment, however many classes moved, in the words of the status
      # page. In the templates, $own selects the alert's own series; %q keeps any name a plain
      # string. A new `since` makes a new alert, which pages again.
      - alert: PrevalenceUnusual
        expr: model:prevalence_unusual_since_timestamp_seconds:max + 0  # drops the name from $labels
        labels:
          severity: critical
          since: '{{ (toTime $value).Format "2006-01-02T15:04:05Z" }}'
        annotations:
          summary: |-
            {{- define "share" }}
              {{- range printf "100 * %g" .Value | query }}
                {{- if lt .Value 1.0 }}{{ printf "%.2g" .Value }}
                {{- else if gt .Value 99.0 }}{{ printf "%.4g" .Value }}
                {{- else }}{{ printf "%.1f" .Value }}{{ end }}%
              {{- end }}
            {{- end }}
            {{- $own := printf "segment=%q" $labels.segment }}
            {{- range $name, $text := $labels }}{{ $own = printf "%s,%s=%q" $own $name $text }}{{ end -}}
            {{ $labels.model }}{{ with $labels.segment }}, segment {{ . }}{{ end }}:
            {{- range printf "topk(1, model:prevalence_unusual_departure:rank{%s})" $own | query }}
              {{- $class := printf "{%s,class=%q}" $own .Labels.class }}
              {{- if not (match "^\\pL" .Labels.class) }} class{{ end }} {{ .Labels.class }}
              {{- $over := print "model:prevalence_recent_end_timestamp_seconds:max" $class | query }}
              {{- $figure := "(model:prevalence_recent_%sratio:mean%s or model:prevalence_%s_ratio:mean%[2]s)" }}
              {{- range printf $figure "" $class "estimate" | query }} {{ if $over }}was{{ else }}is{{ end }} {{ template "share" . }}{{ else }} has no estimate{{ end }}
              {{- range printf $figure "lower_" $class "lower" | query }} ({{ template "share" . }}{{ end }}
              {{- range printf $figure "upper_" $class "upper" | query }} to {{ template "share" . }}){{ end }}
              {{- range print "model:prevalence_usual_ratio:mean" $class | query }}, usually {{ template "share" . }}{{ end }}
              {{- range printf "min(model:prevalence_recent_start_timestamp_seconds:min%s) or min(model:prevalence_unusual_from_timestamp_seconds:min{%s})" $class $own | query -}}
                , {{ if $over }}from{{ else }}since{{ end }} {{ (toTime .Value).Format "2006-01-02 15:04" }}
                {{- range $over }} to {{ (toTime .Value).Format "2006-01-02 15:04" }}{{ end }} UTC
              {{- end }}
            {{- end }}.
            {{- range $place, $each := printf "sort_desc(topk(4, model:prevalence_unusual_departure:rank{%s} and model:prevalence_moved_class:group))" $own | query }}
              {{- if eq $place 1 }} Also moved: {{ .Labels.class }}{{ else if $place }}, {{ .Labels.class }}{{ end }}
            {{- end }}
            {{- if printf "count(model:prevalence_moved_class:group{%s}) > 1" $own | query }}.{{ end }}
          description: |-
            {{- $own := printf "segment=%q" $labels.segment }}
            {{- range $name, $text := $labels }}{{ $own = printf "%s,%s=%q" $own $name $text }}{{ end -}}
            {{ if not (printf "model:prevalence_estimate_ratio:mean{%s}" $own | query) -}}
            There is no newer estimate.
            {{- else if printf "model:prevalence_in_doubt:group{%s}" $own | query -}}
            More than the mix has changed, so the truth may lie outside the interval.
            {{- else -}}
            {{ range printf "model:prevalence_audit_labels:sum{%s}" $own | query }}{{ printf "%.0f" .Value }}{{ else }}No{{ end }} labels back this figure.
            {{- end }}
            {{- range printf "max(prevalence_unreached_ratio{%s}) * 100 > 0" $own | query }} {{ printf "%.1f" .Value }}% of the rows get no labels.{{ end }}
            {{ if printf "model:prevalence_moved_misfit:group{%s}" $own | query -}}
            Look for a new model version or a broken feature.
            {{- else -}}
            Look for a deploy, a campaign or an attack at that time.
            {{- end }}
          runbook_url: docs/runbook.md#prevalenceunusual

      # It pages only while there is no usual for PrevalenceUnusual to compare with.
      - alert: PrevalenceShift
        expr: |
          sum without (class) (model:prevalence_shift_alert:max) > 0
            unless ignoring (class) model:prevalence_unusual_alert:max
        labels:
          severity: critical
        annotations: &shift
          summary: |-
            {{- define "share" }}
              {{- range printf "100 * %g" .Value | query }}
                {{- if lt .Value 1.0 }}{{ printf "%.2g" .Value }}
                {{- else if gt .Value 99.0 }}{{ printf "%.4g" .Value }}
                {{- else }}{{ printf "%.1f" .Value }}{{ end }}%
              {{- end }}
            {{- end }}
            {{- $own := printf "segment=%q" $labels.segment }}
            {{- range $name, $text := $labels }}{{ $own = printf "%s,%s=%q" $own $name $text }}{{ end -}}
            {{ $labels.model }}{{ with $labels.segment }}, segment {{ . }}{{ end }}:
            {{- range printf "topk(1, model:prevalence_departure:rank{%s} and model:prevalence_shift_alert:max{%[1]s} == 1)" $own | query }}
              {{- $class := printf "{%s,class=%q}" $own .Labels.class }}
              {{- if not (match "^\\pL" .Labels.class) }} class{{ end }} {{ .Labels.class }}
              {{- $over := print "model:prevalence_recent_end_timestamp_seconds:max" $class | query }}
              {{- $figure := "(model:prevalence_recent_%sratio:mean%s or model:prevalence_%s_ratio:mean%[2]s)" }}
              {{- range printf $figure "" $class "estimate" | query }} {{ if $over }}was{{ else }}is{{ end }} {{ template "share" . }}{{ else }} has no estimate{{ end }}
              {{- range printf $figure "lower_" $class "lower" | query }} ({{ template "share" . }}{{ end }}
              {{- range printf $figure "upper_" $class "upper" | query }} to {{ template "share" . }}){{ end }}
              {{- range print "model:prevalence_baseline_ratio:max" $class | query }}, against a baseline of {{ template "share" . }}{{ end }}
              {{- range printf "min(model:prevalence_recent_start_timestamp_seconds:min%s) or min(model:prevalence_shift_since_timestamp_seconds:min{%s})" $class $own | query -}}
                , {{ if $over }}from{{ else }}since{{ end }} {{ (toTime .Value).Format "2006-01-02 15:04" }}
                {{- range $over }} to {{ (toTime .Value).Format "2006-01-02 15:04" }}{{ end }} UTC
              {{- end }}
            {{- end }}.
            {{- range $place, $each := printf "sort_desc(topk(4, model:prevalence_departure:rank{%s} and model:prevalence_moved_class:group))" $own | query }}
              {{- if eq $place 1 }} Also moved: {{ .Labels.class }}{{ else if $place }}, {{ .Labels.class }}{{ end }}
            {{- end }}
            {{- if printf "count(model:prevalence_moved_class:group{%s}) > 1" $own | query }}.{{ end }}
          description: |-
            {{- $own := printf "segment=%q" $labels.segment }}
            {{- range $name, $text := $labels }}{{ $own = printf "%s,%s=%q" $own $name $text }}{{ end -}}
            {{ if not (printf "model:prevalence_estimate_ratio:mean{%s}" $own | query) -}}
            There is no newer estimate.
            {{- else if printf "model:prevalence_in_doubt:group{%s}" $own | query -}}
            More than the mix has changed, so the truth may lie outside the interval.
            {{- else -}}
            {{ range printf "model:prevalence_audit_labels:sum{%s}" $own | query }}{{ printf "%.0f" .Value }}{{ else }}No{{ end }} labels back this figure.
            {{- end }}
            {{- range printf "max(prevalence_unreached_ratio{%s}) * 100 > 0" $own | query }} {{ printf "%.1f" .Value }}% of the rows get no labels.{{ end }}
            {{ if printf "model:prevalence_moved_misfit:group{%s}" $own | query -}}
            Look for a new model version or a broken feature.
            {{- else -}}
            Find the cause, then retrain or accept the new mix.
            {{- end }}
          runbook_url: docs/runbook.md#prevalenceshift
      - alert: PrevalenceShift
        expr: |
          sum without (class) (model:prevalence_shift_alert:max) > 0
            and ignoring (class) model:prevalence_unusual_alert:max
        labels:
          severity: warning
        annotations: *shift

      # Real traffic can misfit for months, so this is news for an hour only: from its start,
      # or from when it was found in rows that came late.
      - alert: PrevalenceMisfit
        expr: |
          model:prevalence_misfit_since_timestamp_seconds:max + 0 > time() - 60 * 60
          or (model:prevalence_misfit_since_timestamp_seconds:max + 0
            and model:prevalence_misfit_alert:max offset 1h == 0)
        labels:
          severity: warning
          since: '{{ (toTime $value).Format "2006-01-02T15:04:05Z" }}'
        annotations:
          summary: |-
            {{- $own := printf "segment=%q" $labels.segment }}
            {{- range $name, $text := $labels }}{{ $own = printf "%s,%s=%q" $own $name $text }}{{ end -}}
            New or worse misfit in {{ $labels.model }}{{ with $labels.segment }}, segment {{ . }}{{ end }}
            {{- range printf "group by (class) (prevalence_class_misfit_alert{%s} == 1)" $own | query | sortByLabel "class" }}, class {{ .Labels.class }}{{ end }}
            {{- range printf "group by (version) (prevalence_version_misfit_alert{%s} == 1)" $own | query | sortByLabel "version" }}, version {{ .Labels.version }}{{ end }}
          description: >-
            More than the mix has changed, so the truth may lie outside the interval.
            Look for a new model version or a broken feature.
          runbook_url: docs/runbook.md#prevalencemisfit

      # The wait lets an interval that has only just left 0 come back.
      - alert: PrevalenceVersionWorse
        expr: max without (instance, pod) (prevalence_version_accuracy_change_upper_ratio{segment=""}) < 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Version {{ $labels.version }} of {{ $labels.model }} is less accurate than the first, by the labels
          description: Hold the rollout, and compare the versions on the status page.
          runbook_url: docs/runbook.md#prevalenceversionworse

      - alert: PrevalenceChangePoint
        expr: max without (instance, pod) (prevalence_last_change_timestamp_seconds) > time() - 15 * 60
        labels:
          severity: info
        annotations:
          summary: >-
            Sudden change in {{ $labels.model }}{{ with $labels.segment }}, segment {{ . }}{{ end }}
          description: >-
            At {{ (toTime $value).Format "2006-01-02 15:04" }} UTC the model's answers departed from their
            recent past. This says nothing of the baseline: a return to normal is a change too.
          runbook_url: docs/runbook.md#prevalencechangepoint

      - alert: PrevalenceNoData
        expr: |
          (
            max without (prevalence_state) (model:prevalence_state:max{prevalence_state="stale", segment=""}) == 1
            or max without () (model:prevalence_window_rows:sum{segment=""}) == 0
          )
          unless ignoring (prevalence_state) model:prevalence_state:max{prevalence_state=~"ok|error"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No rows are arriving for {{ $labels.model }}
          description: >-
            No replica has fresh rows, so a shift would go unseen. The model's other alerts keep
            their last value. Check the model's traffic, then whatever sends its scores.
          runbook_url: docs/runbook.md#prevalencenodata

      # Six hours let a model that scores 500 rows a day fill its first window.
      - alert: PrevalenceTooFewRows
        expr: |
          model:prevalence_window_rows:sum{segment=""} > 0
          unless ignoring (prevalence_state) model:prevalence_state:max{prevalence_state!="too_few_rows"} == 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: Too few rows to estimate {{ $labels.model }}
          description: >-
            The window holds {{ $value }} rows, and no replica has reached min_rows for six hours,
            so a shift would go unseen. Lengthen the window.
          runbook_url: docs/runbook.md#prevalencetoofewrows

      - alert: PrevalenceClassUnwatched
        expr: |
          max without (instance, pod) (prevalence_class_window_rows{segment=""})
          unless max without (instance, pod) (prevalence_estimate_ratio{segment=""})
          and ignoring (class, prevalence_state) model:prevalence_state:max{prevalence_state="ok", segment=""} == 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: No estimate of {{ $labels.class }} in {{ $labels.model }}
          description: The other classes have one. Check whatever sends this class's scores.
          runbook_url: docs/runbook.md#prevalenceclassunwatched
