-- For Orthanc: sends each CT series to cadnode once it is complete.
--
-- In Orthanc's configuration:
--   "LuaScripts": ["/etc/orthanc/route-ct.lua"],
--   "DicomModalities": {"cadnode": ["CADNODE", "127.0.0.1", 11112]},
--   "StableAge": 5
--
-- A send that fails stays in Orthanc's list of jobs, where it can be resubmitted.

function OnStableSeries(seriesId, tags, metadata)
  if tags['Modality'] == 'CT' then
    local job = '{"Resources": ["' .. seriesId .. '"], "Asynchronous": true}'
    RestApiPost('/modalities/cadnode/store', job)
  end
end
