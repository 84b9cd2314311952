#!/usr/bin/env bash
# The from-scratch image experiments of docs/results/images.md. Runs go in the current folder.
#
#     MCL_DATA_DIR=DATA benchmarks/from_scratch/images.sh omniglot | miniimagenet | finish | longer | fc100 | comparison | sweeps
#
# finish is the end of miniimagenet. It, comparison, sweeps and part of longer use the backbones in benchmarks/runs.
# shellcheck disable=SC2046,SC2086  # `with` gives several words on purpose.
set -euo pipefail
here=$(dirname "$0")
kept=$here/../runs

with() { printf -- '--set %s ' "$@"; }

cached=$(with freeze=true episodes=10000 validation_episodes=2000)
unscored="keep=last validations=1 validation_episodes=20 episodes=20"

omniglot() {
  mcl pretrain --dataset omniglot --steps 4000 $(with ways=20 shots=1 validations=8) --out omniglot-pretrain
  l2ae_d() {
    mcl classify --dataset omniglot --method l2ae-d --ways $1 --shots $2 --steps $3 \
      --out "${out:-omniglot-l2ae-d-$1way-$2shot}" $(with norm=batch episodes=1000 draws=10 "${@:4}")
  }
  out=omniglot-episodic l2ae_d 20 1 4500 backbone=omniglot-pretrain encoder_rate=1 validations=3 validation_episodes=300
  l2ae_d 20 1 10000 backbone=omniglot-episodic encoder_rate=1 rate=0.002 validations=4 validation_episodes=300
  local tuned="backbone=omniglot-l2ae-d-20way-1shot augmentation=0.5 rate=0.001 keep=last validations=2"
  l2ae_d 20 5 400 $tuned validation_episodes=100
  l2ae_d 5 1 1000 $tuned batch=2 validation_episodes=500
  l2ae_d 5 5 1000 $tuned validation_episodes=300
}

average() { python "$here/average.py" "${@/#/miniimagenet-}"; }
on_mini() { mcl classify --dataset miniimagenet --backbone miniimagenet-$1 --out miniimagenet-$2 --set grid=2 "${@:3}"; }
mini_l2ae_d() {
  on_mini $1 $2 --method l2ae-d --shots $3 --steps $4 \
    $(with norm=batch rate=0.002 augmentation=0.15 keep=last validation_episodes=200 episodes=20 "${@:5}")
}

miniimagenet() {
  mcl pretrain --dataset miniimagenet --steps 16000 --out miniimagenet-pretrain \
    $(with validations=2 validation_episodes=2000)
  on_mini pretrain episodic --ways 10 --shots 3 --queries 5 --steps 2000 \
    $(with beta=0.5 rate=0.0015 encoder_rate=1 validations=4 validation_episodes=600 episodes=20)
  mini_l2ae_d episodic joint-1 1 3000 encoder_rate=0.5 validations=4
  mini_l2ae_d joint-1 joint-2 5 3600 encoder_rate=0.5 validations=2
  mini_l2ae_d joint-2 joint-3 1 7000 encoder_rate=0.5 batch=2 queries=5 validations=7
  mini_l2ae_d joint-3 joint-4 1 6600 encoder_rate=0.3 batch=2 training_queries=5 validations=2
  mini_l2ae_d joint-4 joint-5 5 6000 encoder_rate=0.5 ways=10 queries=5 augmentation=0.3 validations=6

  cosine() { on_mini $1 $2 --method cosine --steps $3 $(with shots=3 $unscored "${@:4}"); }
  settle() { cosine $1 $2 60 ways=10 queries=5 rate=0.00001; }
  average episodic joint-5 averaged-1
  settle averaged-1 parent

  mini_l2ae_d parent joint-6 5 8000 encoder_rate=0.5 ways=10 queries=5 augmentation=0.3 validations=4
  cosine parent cosine 4000 ways=16 queries=3 rate=0.0015 encoder_rate=1 augmentation=0.5
  mcl pretrain --dataset miniimagenet --backbone miniimagenet-parent --steps 4000 --out miniimagenet-classifier \
    $(with small_steps=0 grid=2 augmentation=0.5 rate=0.003 encoder_rate=0.5 $unscored)
  average joint-6 cosine classifier parent averaged-2
  settle averaged-2 settled
  finish miniimagenet-settled
}

finish() {
  local settled=${1:-$kept/miniimagenet-settled}
  places() { python "$here/places.py" "$1" --steps $2 --seed $3 --augmentation $4 --out miniimagenet-places-$3 "${@:5}"; }
  for seed in 1 3; do
    places "$settled" 800 $seed 0
    places "$settled" 800 $((seed + 1)) 0.6
  done
  average places-{1..4} averaged-3
  for seed in 5 7; do
    places miniimagenet-averaged-3 3200 $seed 0 --covariance
    places miniimagenet-averaged-3 3200 $((seed + 1)) 0.15 --covariance
  done
  average places-{5..8} averaged-4

  amcl() { on_mini $1 $2-5way-$3shot --shots $3 $cached $(with "${@:4}"); }
  both_l2ae_d() {
    local last="dropout=0.1 training_queries=5 validations=1 episodes=600 draws=10"
    mini_l2ae_d $1 $2-5way-5shot 5 1000 $last encoder_rate=0.03 "${@:3}"
    mini_l2ae_d $1 $2-5way-1shot 1 4000 $last encoder_rate=0.015 batch=2 "${@:3}"
  }
  local narrow="covariance=true components=240"
  amcl averaged-4 amcl 1 $narrow steps=400 rate=0.0004 beta=0.003 dropout=0.05 batch=32
  amcl averaged-4 amcl 5 $narrow steps=200 rate=0.00005 beta=0.01 step_size=1.5 batch=16 validations=2
  both_l2ae_d averaged-4 l2ae-d covariance=true

  amcl averaged-3 maps-amcl 1 steps=400 rate=0.0003 beta=0.003 dropout=0.2 batch=32
  amcl averaged-3 maps-amcl 5 rate=0.001 beta=0.5 dropout=0.3 step_size=1.5
  both_l2ae_d averaged-3 maps-l2ae-d
}

longer() {
  mcl pretrain --dataset miniimagenet --steps 36000 --out longer-pretrain \
    $(with small_steps=28000 grid=2 augmentation=0.7 validations=6 validation_episodes=1000 episodes=20)
  local classify="mcl classify --dataset miniimagenet"
  $classify --backbone longer-pretrain --ways 10 --shots 3 --queries 5 --steps 3600 --out longer-episodic \
    $(with grid=2 beta=0.5 rate=0.0015 encoder_rate=1 augmentation=0.5 validations=3 validation_episodes=600 episodes=20)
  shorter() {
    $classify --backbone "$kept/miniimagenet-episodic" --shots $1 --out shorter-amcl-$1shot $cached --set grid=2 "${@:2}"
  }
  shorter 1
  shorter 5 $(with rate=0.001 beta=0.5 dropout=0.3 step_size=3)
  classify+=" --backbone longer-episodic"
  $classify --shots 1 --out longer-amcl-1shot $cached $(with grid=2)
  $classify --shots 5 --steps 400 --out longer-amcl-5shot $(with augmentation=0.5 validations=2) \
    $(with grid=2 beta=0.5 rate=0.0001 encoder_rate=1 validation_episodes=2000 episodes=10000)
}

fc100() {
  pretrain() { mcl pretrain --dataset fc100 --backbone $1 --out fc100-$2 --steps $3 $(with group=128 $unscored "${@:4}"); }
  distil() { python "$here/distil.py" --backbone $1 --out fc100-$2 --steps $3 --small-steps $4 "${@:5}"; }
  pretrain resnet12 teacher 3600 small_steps=3000
  distil resnet12 student 3900 3000 fc100-teacher
  distil fc100-student distilled 7200 5600 fc100-teacher fc100-student
  python "$here/average.py" fc100-{distilled,student,averaged}
  pretrain fc100-averaged settled 50 small_steps=0 rate=0.00001

  heads() {
    local classify="mcl classify --dataset fc100 --backbone fc100-settled --shots $1 $cached --set whiten=true"
    $classify --method cosine --steps 0 --out fc100-last-block-5way-$1shot
    classify+=" --set all_blocks=true"
    $classify --steps 50 --out fc100-amcl-5way-$1shot $(with rate=0.00002 keep=last validations=1 "${@:2}")
    $classify --method cosine --steps 0 --out fc100-cosine-5way-$1shot
    mcl evaluate fc100-{cosine,last-block,amcl}-5way-$1shot
  }
  heads 1
  heads 5 step_size=2
}

comparison() {
  compare() {
    mcl sweep classify --out comparison/$1 --set backbone="$kept/miniimagenet-pretrain" \
      $(with dataset=miniimagenet grid=2 norm=batch shots=1 queries=5 steps=1000 rate=0.003 encoder_rate=0.3) \
      $(with keep=last validations=1 validation_episodes=100 episodes=600) "${@:2}"
  }
  compare mcl --over method=cosine,mcl,amcl
  compare joined --over pooling=l2ae
  for method in protonet relation l2ae; do
    compare $method --over dropout=0,0.5 $(with method=$method)
  done
  compare maml --over dropout=0,0.5 $(with method=maml inner_steps=3 test_inner_steps=5 rate=0.0009 encoder_rate=1)
  mcl report comparison/*/*/ --out comparison.html
}

sweeps() {
  sweep() {
    mcl sweep classify --set backbone="$kept/miniimagenet-episodic" $cached "$@" \
      $(with dataset=miniimagenet grid=2 shots=1 rate=0.001 validations=2)
  }
  sweep --over beta=0,0.0025,0.25,0.5,2.5 --out beta
  sweep --over components=64,128,256,384,512 $(with method=mcl) --out components
}

"${1:?Name one of: omniglot, miniimagenet, finish, longer, fc100, comparison, sweeps}"
