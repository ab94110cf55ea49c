# One job for each real program: `bash jobs.sh NAME`, in an empty folder. What a job prints, on either
# stream, is the same in every run. $BUILT has what `unnoticed` has compiled beforehand.
set -euo pipefail
exec 2>&1
here=$(dirname "$0")
trap 'kill $(jobs -pr) 2>/dev/null || true' EXIT

numbers() { awk -v n="$1" 'BEGIN { for (i = 1; i <= n; i++) print (i * 7919) % 100003, "row", i }'; }
free_port() { perl -MIO::Socket::INET -e 'print IO::Socket::INET->new(LocalAddr => "127.0.0.1")->sockport'; }
retry() {
    for _ in {1..600}; do "$@" &>/dev/null && return || sleep 0.1; done
    "$@"
}

# Debian's build has jemalloc. It forks to save, and runs Lua.
job_redis() {
    local port=$(free_port)
    redis-server --bind 127.0.0.1 --port "$port" --io-threads 2 --io-threads-do-reads yes \
        --enable-debug-command local --save '' --dir . --logfile log &
    ask() { redis-cli -h 127.0.0.1 -p "$port" "$@"; }
    retry ask ping
    redis-benchmark -h 127.0.0.1 -p "$port" -c 20 -n 20000 -P 8 -t set,incr,lpush,hset >/dev/null
    ask bgsave
    ask eval 'for i = 1, 20000 do redis.call("zadd", "z", i % 97, i) end return redis.call("zcard", "z")' 0
    retry test -e dump.rdb
    ask debug reload
    ask zrange z 100 103
    ask flushall async
    ask shutdown nosave
    wait $!
}

# Workers that drop their privileges, a pool of threads, and a reload.
job_nginx() {
    local port=$(free_port)
    chmod 755 .
    numbers 5000 >page.txt
    cat >nginx.conf <<END
daemon off; pid nginx.pid; worker_processes 2; thread_pool default threads=4; events {}
http {
    access_log off; client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server { listen 127.0.0.1:$port; root $PWD; aio threads; gzip on; gzip_types *; }
}
END
    /usr/sbin/nginx -e stderr -p "$PWD" -c nginx.conf &
    local url=http://127.0.0.1:$port/page.txt
    retry curl --noproxy '*' -fs "$url"
    ab -q -n 2000 -c 16 -k "$url" | grep -E '^(Complete|Failed|HTML)'
    kill -HUP $!
    curl --noproxy '*' -fs --compressed "$url" | cksum
    kill -QUIT $!
    wait $!
}

job_python() { /usr/bin/python3 "$here/pools.py"; }
job_ruby() { ruby "$here/fibers.rb"; }
job_node() { node "$here/workers.js"; }
job_java() { java -Xmx128m -XX:-UsePerfData -cp "$BUILT" Traps; }
job_luajit() { luajit "$here/coroutines.lua"; }
job_lua_with_hooks() { "$BUILT/lua" "$here/coroutines.lua"; }

job_perl() {
    perl -e '$| = 1; $SIG{ALRM} = sub { die "late\n" }; eval { alarm 1; 1 while 1 }; print $@;
        for my $n (1 .. 50000) { eval { die "x$n\n" }; $seen{$1}++ if $@ =~ /(\d)$/ }
        exit 3 unless fork; wait; print $? >> 8, map " $_=$seen{$_}", sort keys %seen'
}

job_bash() {
    trap 'echo trapped' USR1
    kill -USR1 $$
    for n in {1..100}; do echo "$(echo "$n" | tr 0-9 a-j)"; done | cksum
    yes | head -n 1 || echo "${PIPESTATUS[@]}"
    timeout 0.2 sleep 60 || exit
}

job_gcc() { g++ -O2 -std=c++17 -S -o - "$here/../ledger.cpp" | cksum; }
job_clang() { clang++ -O1 -std=c++17 -fuse-ld=lld -o ledger "$here/../ledger.cpp" && cksum ledger; }
job_rustc() { rustc -O --crate-type=lib --edition=2021 --emit=asm -o - "$BUILT/strsim/src/lib.rs" | cksum; }

job_ghc() {
    echo 'main = print (length (show (product [1 .. 20000 :: Integer])))' >Main.hs
    ghc -v0 -threaded -rtsopts Main.hs && ./Main +RTS -N2
}

job_cargo_test() {
    cd "$BUILT/rayon-core"
    cargo test --offline --lib 2>/dev/null | sed 's/; finished in.*//' | sort
}

job_make() {
    printf 'all: $(addsuffix .o,1 2 3 4 5 6)\n\t@cat $^ | cksum\n%%.o:\n\t@echo "int f$*;" | cc -xc -c -o $@ -\n' >Makefile
    make -j3
}

job_git() {
    export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
    git init -q -b main
    for n in 1 2 3; do
        numbers "${n}0000" >rows && git add rows
        git -c user.name=Test -c user.email=test@example.invalid commit -qm "Step $n"
    done
    git gc -q && git fsck && git grep -c 'row 1' && git log --format='%s %T' --stat
}

job_sqlite() {
    sqlite3 rows.db 'pragma journal_mode = wal; pragma threads = 2;
        create table t as select value n, value * 7919 % 1009 k, hex(value) h from generate_series(1, 100000);
        create index by_key on t (k, h); select k, count(*), sum(n) from t group by k order by 3 limit 5;
        pragma integrity_check; select nothing_here'
}

# It traces a child of its own, and puts a breakpoint on a function's first instruction.
job_gdb() {
    echo 'int twice(int n) { return 2 * n; } int main(void) { return twice(21); }' | cc -g -xc -
    gdb -nx -batch -ex 'break *twice' -ex run -ex 'print $rdi' -ex 'info symbol $pc' -ex continue \
        -ex 'print $_exitcode' ./a.out 2>&1 | grep -E '^(\$|twice|Program)' | cut -d/ -f1
}

# Its coroutines switch stacks with sigsetjmp.
job_qemu_img() {
    numbers 200000 >disk
    qemu-img convert -c -f raw -O qcow2 disk disk.qcow2
    qemu-img check disk.qcow2 && qemu-img compare disk disk.qcow2
}

job_openssl() {
    numbers 100000 | openssl enc -aes-256-ctr -pbkdf2 -nosalt -k words | openssl dgst -sha512
    openssl genpkey -quiet -algorithm rsa -out key && openssl pkey -in key -check -noout
}

job_xz() { numbers 100000 | xz -T2 -1 --block-size=100000 | tee packed | xz -dT2 | cksum && cksum packed; }
job_zstd() { numbers 200000 | zstd -T2 -7 | tee packed | zstd -d | cksum && cksum packed; }
job_sort() { numbers 200000 | sort --parallel=2 -S 1M -T . -n | uniq -c -w 3 | cksum; }
job_jq() { jq -nc '[range(20000) | {k: (. % 7), s: tostring}] | group_by(.k) | map(map(.s | test("1.3")) | indices(true) | length)'; }

job_jemalloc() { LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=background_thread:true job_python; }
job_ordinary_user() { [ "$EUID" != 0 ] && job_python; }

# Test suites. Each prints a line for each test, as Rust's do.
job_cpython_tests() {
    /usr/bin/python3 -m test -v test_signal test_faulthandler test_threading test_thread test_threadsignals \
        test_fork1 test_wait4 test_posix test_select test_poll test_epoll test_resource test_mmap test_ctypes >log 2>&1 || true
    sed -nE 's/^test[^ ]* \(([^)]*)\) \.\.\. (ok|FAIL|ERROR|skipped).*/test \1 ... \2/p; /^Tests result/p' log
}

job_glib_tests() {
    for name in asyncqueue atomic bitlock cond error logging mainloop mutex once private rec-mutex rwlock \
        spawn-multithreaded spawn-singlethread testing thread thread-pool unix; do
        "/usr/libexec/installed-tests/glib/$name" --tap 2>/dev/null | sed -nE 's/^(ok|not ok) [0-9]+ ([^ ]*).*/test \2 ... \1/p' || echo "$name failed"
    done
}

crate_tests() {
    cd "$BUILT/$1"
    cargo --config="build.rustflags=['--cap-lints=allow']" test --offline --tests --all-features --no-fail-fast \
        -- --test-threads=1 "${@:2}" 2>/dev/null | grep -E '^test .* \.\.\. ' || true
}
# Only what stays inside the processes: others of its tests mount, load modules or use the network.
job_nix_tests() {
    crate_tests nix signal test_wait test_ptrace test_select test_poll test_epoll test_prctl test_pthread \
        test_timer test_mman test_execv test_fexecve test_fork test_spawn alarm test_sched
}
job_signal_hook_tests() { crate_tests signal-hook; }
job_seccompiler_tests() { crate_tests seccompiler; }

"job_$1"
