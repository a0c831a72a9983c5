<?xml version="1.0" encoding="utf-8"?>
<testsuites name="torch-conform" tests="7" failures="1" errors="0" skipped="2" time="0.460">
<testsuite name="torch-conform" tests="7" failures="1" errors="0" skipped="2" time="0.460">
<properties>
<property name="name" value="sim"/>
<property name="type" value="sim"/>
<property name="chip" value="simulated card"/>
<property name="driver" value="None"/>
<property name="torch" value="2.13.0+cpu"/>
<property name="torch_commit" value="cf30153c4c131c8164ee7798e5022d810682e2cb"/>
<property name="torch_libraries" value="c93b9100"/>
<property name="triton" value="3.7.1"/>
<property name="python" value="3.11.7"/>
<property name="suite" value="0.1.0+517277b5"/>
<property name="back_ends" value="{}"/>
<property name="flags" value="{'TORCH_CONFORM_SIM_FAULTS': 'clamp_loses_nan,crash,missing_operators,cpu_fallback'}"/>
</properties>
<testcase classname="suites/operators/test_operators.py" name="test_layouts[atan-float32]" time="0.0906"/>
<testcase classname="suites/operators/test_operators.py" name="test_layouts[clamp-float32-backward]" time="0.1556"/>
<testcase classname="suites/operators/test_operators.py" name="test_layouts[cos-float32]" time="0.0"><skipped type="skip" message="its operator is not declared as supported"></skipped></testcase>
<testcase classname="suites/operators/test_operators.py" name="test_layouts[erfinv-float32]" time="0.1035"><failure type="unsupported" message="NotImplementedError: Could not run 'aten::erfinv' with arguments from the 'sim' backend.">/src/torch-conform/suites/operators/test_operators.py:42: in test_layouts
    checks.check_placements(subject, hostile.ordinary(subject), *LAYOUTS)
/src/torch-conform/harness/torch_conform/sim/kernel.py:77: in __call__
    result = self._launch(given, arguments)
             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
/src/torch-conform/harness/torch_conform/sim/kernel.py:106: in _launch
    return replacement(self, arguments, on_cpu)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
/src/torch-conform/harness/torch_conform/sim/planting.py:180: in _run_with
    return fault.fire(call, scope)
           ^^^^^^^^^^^^^^^^^^^^^^^
/src/torch-conform/harness/torch_conform/sim/planting.py:140: in fire
    return eval(self._effect, scope)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
missing_operators:1: in &lt;module&gt;
    ???
/src/torch-conform/harness/torch_conform/sim/planting.py:106: in be_missing
    raise NotImplementedError(
E   NotImplementedError: Could not run 'aten::erfinv' with arguments from the 'sim' backend.
E   case: operand 0 transposed
E   call: erfinv(float32[5, 37] strides (1, 5))</failure></testcase>
<testcase classname="suites/operators/test_operators.py" name="test_layouts[nn.functional.max_pool2d-float32]" time="0.0975"/>
<testcase classname="suites/operators/test_operators.py" name="test_special_values[atan-float32]" time="0.0126"/>
<testcase classname="suites/operators/test_operators.py" name="test_special_values[erfinv-float32]" time="0.0"><skipped type="skip" message="never run: takes the card down"></skipped></testcase>
</testsuite>
</testsuites>
