# KServe's logger posts each response to a daemon installed with
#   helm install prevalence-monitor ./deploy --set-file config=config.yaml ...
# whose config has a model named fraud.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: fraud
spec:
  predictor:
    logger:
      mode: response
      # The logger cannot set a header, and it logs this URL. So put the token that can only
      # post in place of POST_TOKEN: it is the key post-token of the release's Secret.
      url: http://kserve:POST_TOKEN@prevalence-monitor:19464/v1/models/fraud/scores
    model:
      modelFormat: {name: sklearn}
      storageUri: pvc://models/fraud
      env:
        # Without this the server answers with hard labels.
        - {name: PREDICT_PROBA, value: "true"}
