"""Handles the commands of the Settings tab and of `gpudash.settings`."""

from gpudash.backend.settings import per_gpu, values
from gpudash.commands.callers import Caller
from gpudash.commands.handlers.registry import handle
from gpudash.commands.table import (
    ClearCufftPlans,
    ExportSettings,
    PlanPreset,
    PresetPlan,
    SetSetting,
    SetSettings,
    UndoSettings,
)
from gpudash.model.result import Results
from gpudash.model.settings import SettingChange
from gpudash.sampling import lifecycle


@handle.register
def set_setting(command: SetSetting, _caller: Caller) -> None:
    """Queues one change.

    If torch refuses the change, the page shows that beside the control, so it is not raised here.
    """
    lifecycle.require().settings_queue.request({command.key: command.value}, confirmed=command.confirmed)


@handle.register
def set_settings(command: SetSettings, caller: Caller) -> Results[SettingChange]:
    return caller.settings.change(command.values, confirmed=command.confirmed)


@handle.register
def undo_settings(_command: UndoSettings, caller: Caller) -> Results[SettingChange]:
    return caller.settings.undo()


@handle.register
def plan_preset(command: PlanPreset, caller: Caller) -> PresetPlan:
    return caller.settings.plan(command.preset)


@handle.register
def export_settings(_command: ExportSettings, caller: Caller) -> str:
    return values.export(caller.settings.present())


@handle.register
def clear_cufft_plans(_command: ClearCufftPlans, _caller: Caller) -> int:
    return per_gpu.clear_cufft_plans()
