//! The script on Lua 5.4, which Dragonfly has. Redis and Valkey have 5.1.

use libtest_mimic::{Completion, Trial};
use std::process::Command;

/// Enough of a server for the script. As a real one would, it refuses an expiry or a reply that is
/// not a whole number.
const SERVER: &str = "
    local values = {}
    local function call(command, key, value, option, expiry)
      if command == 'TIME' then return { '1800000000', tostring(MICROS) } end
      if command == 'GET' then return values[key] or false end
      assert(option ~= 'PX' or expiry:match('^%d+$'), expiry)
      values[key] = value
      return { ok = 'OK' }
    end
    redis = { call = call, pcall = call }
    local function run(micros, ...)
      MICROS, KEYS, ARGV = micros, { 'a', 'b' }, { ... }
      local reply = assert(load(os.getenv('SCRIPT')))()
      for _, number in ipairs(reply) do assert(math.type(number) == 'integer') end
      print(table.concat(reply, ' ', 2), values.a)
    end
    local large = 'take --- 1000000000000000 1 0 0 999999999999989 86400000000 1000000000000000'
    run(0, 'take j-- 2 1 0 0 3 1000000 3', large)
    run(100001, 'charge --- 0 1 4 0 3 1000000 3', large)
    run(100002, 'give --- 5 1 0 18446744073709551615 3 1000000 3', 'look --w 0 1 0 0 7 1000000 7')
    run(100003, 'take --s 1 1 0 0 3 1000000 3', 'take --m 2 1 0 0 7 2678400000000 7')
    run(100004, 'pause --s 7 1 0 0 3 1000000 3', 'pause --u 9 1 0 0 0 0 0')";

pub fn trials() -> Vec<Trial> {
    vec![Trial::ignorable_test("the_script_runs_on_lua_5_4", || {
        let mut lua = Command::new("lua5.4");
        lua.args(["-e", SERVER]).env("SCRIPT", include_str!("../../src/redis/bucket.lua"));
        let Ok(output) = lua.output() else {
            return Ok(Completion::ignored_with("lua5.4 is not installed"));
        };
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).lines().collect::<Vec<_>>(),
            [
                "2 1 0 1000000000000000 0 0 0\t1 1 0 1000000 1800000000000000 3",
                "4 -3 300003 -1 1157418981 41598899989 0\t2 -3 300003 1000000 1800000000100001 3",
                "0 2 300006 0 7 0 0\t1 2 300006 1000000 1800000000100002 3",
                &format!("1 1 7 2 5 0 2{}\t3 3 1000000 1800000000100003 2", " 0".repeat(21)),
                &format!(
                    "0 1 7 0 0 0 2{} 1 7 2 9 2\t4 1800000000100011 3 3 1000000 1800000000100004 2",
                    " 0".repeat(20)
                ),
            ]
        );
        Ok(Completion::Completed)
    })]
}
