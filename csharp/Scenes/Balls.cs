using System;
using Probes;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;
using Random = UnityEngine.Random;

/// <summary>A ball to keep on a tilting board, under PhysX. An episode has up to 100 decisions, and a return of up to 10.</summary>
sealed class Balls : Game
{
    public override void Build(Vector3 place) => AddAgent<Balancer>("Ball", place, observations: 8, period: 5, agent => agent.MaxStep = 500);
}

sealed class Balancer : Agent
{
    static int s_Decisions;
    static bool s_HasActed;

    Transform m_Board;
    Rigidbody m_Ball;
    Vector3 m_LastSeen;
    float? m_Return;

    static double Now => DateTimeOffset.UtcNow.ToUnixTimeMilliseconds() / 1000.0;

    Vector3 BallOffset => m_Ball.transform.position - transform.position;

    public override void Initialize()
    {
        m_Board = GameObject.CreatePrimitive(PrimitiveType.Cube).transform;
        (m_Board.position, m_Board.localScale) = (transform.position, new Vector3(5f, 0.3f, 5f));
        m_Ball = GameObject.CreatePrimitive(PrimitiveType.Sphere).AddComponent<Rigidbody>();
    }

    public override void OnEpisodeBegin()
    {
        if (m_Return != null)
        {
            Events.Add("end", ("return", m_Return), ("decisions", s_Decisions), ("time", Now));
        }
        Events.Add("begin");
        m_Return = null;
        m_Board.rotation = Quaternion.Euler(Random.Range(-10f, 10f), 0f, Random.Range(-10f, 10f));
        // Sleeping stops it. Unity 6 has renamed the velocity, so neither name would compile and run.
        m_Ball.Sleep();
        m_Ball.WakeUp();
        m_LastSeen = new Vector3(Random.Range(-1.5f, 1.5f), 2f, Random.Range(-1.5f, 1.5f));
        m_Ball.transform.position = transform.position + m_LastSeen;
    }

    public override void CollectObservations(VectorSensor sensor)
    {
        sensor.AddObservation(new Vector2(m_Board.rotation.z, m_Board.rotation.x));
        sensor.AddObservation(BallOffset);
        sensor.AddObservation((BallOffset - m_LastSeen) * 10f);
        m_LastSeen = BallOffset;
        m_Return = GetCumulativeReward();
        s_Decisions++;
    }

    void OnApplicationQuit() => Events.Add("quit", ("decisions", s_Decisions));

    public override void OnActionReceived(ActionBuffers actions)
    {
        if (!s_HasActed)
        {
            s_HasActed = true;
            Events.Add("first_action", ("time", Now));
        }
        m_Board.Rotate(Vector3.forward, Mathf.Clamp(actions.ContinuousActions[0], -1f, 1f));
        m_Board.Rotate(Vector3.right, Mathf.Clamp(actions.ContinuousActions[1], -1f, 1f));
        var hasFallen = BallOffset.y < -2f || Mathf.Max(Mathf.Abs(BallOffset.x), Mathf.Abs(BallOffset.z)) > 3f;
        SetReward(hasFallen ? -1f : 0.1f);
        if (hasFallen)
        {
            EndEpisode();
        }
    }
}
