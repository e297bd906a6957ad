using Unity.MLAgents;
using Unity.MLAgents.Sensors;
using UnityEngine;

/// <summary>An agent with nothing but ML-Agents' own Camera Sensor, of which it keeps --stack N pictures.</summary>
sealed class Cameras : Game
{
    public override void Build(Vector3 place) => AddAgent<Agent>("Cameras", place, observations: 0, period: 1, agent =>
    {
        var sensor = agent.gameObject.AddComponent<CameraSensorComponent>();
        sensor.Camera = agent.gameObject.AddComponent<Camera>();
        sensor.ObservationStacks = Number("--stack", 1);
    });
}
