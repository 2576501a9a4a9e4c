defaults: [{model: linear}, _self_]
tag: none
extra: null
hydra: {run: {dir: "${oc.env:TRIAL_DIRECTORY}"}}
