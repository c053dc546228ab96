# How known programs print their progress. Each pattern has the settings of one in `patterns`.
# The tests feed each `sample`, with its `files` in the working folder, and expect what it `gives`.

cmdstan:
  patterns:
    - regex: '^(?:Chain \[?(?P<key>\d+)\]?:? )?Iteration: +(?P<done>\d+) / (?P<total>\d+) \[ *\d+%\]'
      earlier: '^ +num_chains = (?P<keys>\d+)'
  sample: |2
        num_chains = 2
    Chain [1] Iteration:  500 / 2000 [ 25%]  (Warmup)
  gives: 500/4000

dask:
  patterns:
    - regex: '^\[[# ]+\] \| (?P<percent>\d+)% Completed \|'
  sample: "\r[##########                              ] | 27% Completed | 9.21 s"
  gives: 27/100

ffmpeg:
  patterns:
    - regex: 'size= *\S+ time=(?P<done>\d+:\d\d:[\d.]+) bitrate='
      earlier: '^  Duration: (?P<total>\d+:\d\d:[\d.]+),'
      unless: '^Input #[1-9]'
      ends: ' Lsize=|^video:\S+ audio:'
  sample: "  Duration: 00:01:40.00, start: 0.000000, bitrate: 905 kb/s\n\
    frame=  377 fps= 31 q=28.0 size=    1280kB time=00:00:15.08 bitrate= 695.3kbits/s speed=1.2x\r"
  gives: 15.08/100

gromacs:
  patterns:
    - regex: '(?:^| )step (?P<done>\d+), (?:remaining wall clock|will finish)'
      earlier: &gromacs_steps '^(?P<total>\d+) steps, +[\d.]+ ps'
    - earlier:
        - '^Working dir:  (?P<folder>.+)'
        - '^  \S*gmx\S* mdrun(?:.* -g (?P<log>\S+?)(?:\.log)?(?: |$)|.* -deffnm (?P<name>\S+))'
        - *gromacs_steps
      log: ['{folder}/{log}.log', '{folder}/{name}.log', '{folder}/md.log',
            '{log}.log', '{name}.log', md.log]
      regex: '^ +(?P<done>\d+) +\d+\.\d{5}$'
  sample: |
    Command line:
      gmx mdrun -deffnm npt
    10000 steps,     20.0 ps.
  files:
    npt.log: |2
                 Step           Time
                 6600       13.20000
  gives: 6600/10000

huggingface:
  patterns:
    - regex: "^\\{'loss': .*'epoch': '?(?P<done>[\\d.]+)"
      begins: '\*{5} Running training \*{5}'
      earlier: '  Num Epochs = (?P<total>[\d,]+)'
      unless: 'max_steps is given'
  sample: |
    ***** Running training *****
      Num Epochs = 4
    {'loss': '0.693', 'grad_norm': '0.3271', 'learning_rate': '3.2e-05', 'epoch': '1.4'}
  gives: 1.4/4

joblib:
  patterns:
    - regex: '^\[Parallel\(n_jobs=-?\d+\)\]: Done +(?P<done>\d+) (?:out of +(?P<total>\d+)|tasks) +\|'
      earlier: &sklearn_fits 'totalling (?P<total>\d+) fits'
  sample: |
    [Parallel(n_jobs=4)]: Done   9 out of  12 | elapsed:  2.1min remaining:   42.0s
  gives: 9/12

lammps:
  patterns:
    - begins: '^LAMMPS \('
      input: ['in.*', '*.in', '*.lmp', '*.lammps', 'input.*']
      earlier: &lammps_run '^\s*run\s+(?P<adds>\d+)\s*(?:#|$|p(?:re|ost) )'
      unless: '^\s*(?:jump|include|if|minimize|read_restart|reset_timestep|run\s+(?:[^\d\s]|\d+\s+(?:upto|every))|thermo_style\s+(?:multi|yaml|custom\s+(?:[^s\s]|s[^t]))|(?:Time|Atoms|CPU|Temp|Elapsed) +[A-Zcfv]\w* +[A-Zcfv])'
      regex: &lammps_step '^ *(?P<done>\d+)(?: +-?\d[\d.e+-]*){2,} *$'
    # The log shows each run only as it begins, so more may follow.
    - begins: '^LAMMPS \(|^reset_timestep\s+0\b'
      log: log.lammps
      earlier: *lammps_run
      unless: '^\s*(?:minimize|read_restart|reset_timestep\s+[1-9]|run\s+\d+\s+(?:upto|every)|(?:Time|Atoms|CPU|Temp|Elapsed) +[A-Zcfv]\w* +[A-Zcfv])'
      regex: *lammps_step
      whole: if_long
  sample: |
    LAMMPS (29 Aug 2024)
       Step          Temp          E_pair
          1500   0.70480414    -5.6767948
  files:
    in.melt: |
      run 1500
      run 4500
  gives: 1500/6000

lightning:
  patterns:
    - regex: 'Epoch (?P<outer_done>\d+)/(?P<outer_last>\d+) [^/]*? (?P<done>\d+)/(?P<total>\d+) +[\d:]+ •'
  sample: |
    Epoch 3/9  ━━━━━━╸━━━━━━━━━ 80/200 0:00:10 • 0:00:15 8.00it/s
  gives: 680/2000

megatron:
  patterns:
    - regex: ' iteration +(?P<done>\d+)/ *(?P<total>\d+) \| consumed samples'
  sample: |2
     [2026-12-01 10:00:00] iteration     1200/   50000 | consumed samples:  614400 | lm loss: 2.9E+00 |
  gives: 1200/50000

nextflow:
  patterns:
    # A process that has no tasks yet has no total, so the workflow has none either.
    - begins: '^executor > '
      regex: &nextflow_process '^\[(?:[0-9a-f]{2}/[0-9a-f]{6}|skipped +)\] (?:process > )?(?P<key>\S+).* (?P<done>\d+) of (?P<total>\d+)'
      unless: '^\[- +\] |^Plus \d+ more process'
      uneven: true
    - regex: *nextflow_process
      unless: '^executor > |^\[- +\] '
      uneven: true
  sample: |
    executor >  slurm (14)
    [3f/9a01bc] TRIM (20)  | 20 of 20 ✔
    [ab/12cd34] ALIGN (7)  | 6 of 20, cached: 2
  gives: 26/40

openfoam:
  patterns:
    - begins: '^Exec +: '
      earlier: ['^Case +: (?P<case>.+)', '^\s*endTime\s+(?P<total>[\d.e+-]+)\s*;']
      input: ['{case}/system/controlDict', system/controlDict]
      unless: '^Exec +: \S*(?:Par|Mesh|VTK|Process|Fields)\b'
      ends: '^End$'
      regex: '^Time = (?P<done>[\d.e+-]+)s?$'
  sample: |
    Exec   : icoFoam
    Time = 0.125
  files:
    system/controlDict: |
      stopAt          endTime;
      endTime         0.5;
  gives: 0.125/0.5

openmm:
  patterns:
    - begins: '^#"Progress \(%\)"'
      regex: '^(?P<percent>[\d.]+)%[,\t ]'
  sample: |
    #"Progress (%)","Step","Temperature (K)"
    12.5%,25000,299.4
  gives: 12.5/100

parallel:
  patterns:
    - regex: '\d% (?P<done>\d+):(?P<left>\d+)=\d[\dhms]* '
    - regex: '^ETA: \d+s Left: (?P<left>\d+) AVG: [\d.]+s +\w+:\d+/(?P<done>\d+)/\d+%'
  sample: "\r\e[7m28% 17:43=31s 18            \e[0m"
  gives: 17/60

quantum-espresso:
  patterns:
    - regex: 'Entering Dynamics: +iteration = +(?P<done>\d+)'
      earlier: '^ +nstep += +(?P<total>\d+)'
  sample: |2
         nstep                     =           25
         Entering Dynamics:    iteration =     3
  gives: 3/25

r:
  patterns:
    # txtProgressBar, and pbapply
    - regex: '^  \|[=+ ]{10,}\| +(?P<percent>\d+) ?%'
  sample: "\r  |========================                                              |  34%"
  gives: 34/100

scikit-learn:
  patterns:
    - regex: '^\[CV[ \d/;]*\] END '
      earlier: *sklearn_fits
  sample: |
    Fitting 5 folds for each of 6 candidates, totalling 30 fits
    [CV 1/5] END ...max_depth=4;, score=0.735 total time=   0.4s
    [CV 2/5] END ...max_depth=4;, score=0.741 total time=   0.4s
  gives: 2/30

snakemake:
  patterns:
    - regex: '(?:^|[^\d/])(?P<done>\d+) of (?P<total>\d+) steps \([\d.]+%\) done'
      uneven: true
  sample: |
    3 of 12 steps (25%) done
  gives: 3/12

spark:
  patterns:
    - regex: '\[Stage \d+:[=> ]*\((?P<done>\d+) \+ \d+\) / (?P<total>\d+)\]'
      whole: false
      uneven: true
  sample: "\r[Stage 4:=================>                                     (60 + 8) / 200]"
  gives: 60/200 of a part

ultralytics:
  patterns:
    - regex: ' (?P<outer>\d+)/(?P<outer_total>\d+) +[\d.]+G .*: +\d+% [━╸─]+ (?P<done>\d+)/(?P<total>\d+) '
    - regex: ': +\d+% [━╸─]+ (?P<done>\d+)/(?P<total>\d+) '
      meter: ultralytics-stage
      whole: false
  sample: "\r\e[K       3/50       2.1G      1.234        640: 30% ━━━╸──────── 30/100 3.4it/s 8.8s<20.6s"
  gives: 230/5000, 30/100 of a part

xgboost:
  patterns:
    # LightGBM prints the same. Neither says how many rounds there are.
    - regex: '^\[(?P<done>\d+)\]\t\S+[:'']'
  sample: "[115]\tvalid-logloss:0.44137\n"
  gives: 115 of a part
