using Unity.MLAgents.Areas;
using UnityBridge;
using UnityEngine;

/// <summary>An arena named "Court", which ML-Agents' TrainingAreaReplicator copies as often as Python asks.</summary>
sealed class Areas : Game
{
    public override bool HasPackage => true;

    public override void Build(Vector3 place)
    {
        var court = new GameObject("Court").AddComponent<EpisodeArena>();
        AddAgent<Idler>("Idler", place, observations: 1, period: 1, agent => agent.transform.SetParent(court.transform));
        var manager = new GameObject("Replicator");
        manager.SetActive(false);
        manager.AddComponent<TrainingAreaReplicator>().baseArea = court.gameObject;
        manager.GetComponent<TrainingAreaReplicator>().buildOnly = false;
        manager.SetActive(true);
    }
}

sealed class Idler : EpisodeAgent
{
    protected override void OnEpisodeStart(Episode episode) { }

    protected override void CollectEpisodeObservations(Unity.MLAgents.Sensors.VectorSensor sensor) => sensor.AddObservation(StepCount);
}
